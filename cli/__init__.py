"""The `inorder` command."""
