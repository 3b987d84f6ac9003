"""Three real nodes and their Processors, in containers, put through failures."""
