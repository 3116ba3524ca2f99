"""Text to a tree with source spans. The only user of Lark."""
