"""The entry points that Python and the command line share, and their result types."""
