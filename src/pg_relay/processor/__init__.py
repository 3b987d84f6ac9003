"""The Processor: launches what the database says is due. It holds no scheduling rule."""
