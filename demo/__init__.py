"""`inorder demo`: the bundled streams, fed with disorder and checked."""
