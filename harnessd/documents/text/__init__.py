"""All that is decided from the texts alone. A text is a list of lines without their ends. Pure."""
