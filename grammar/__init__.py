"""The Lark grammar of the notation."""
