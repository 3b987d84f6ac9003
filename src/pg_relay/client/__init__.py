"""What the commands and the dashboard read and do. Every rule is the server's; nothing here prints."""
