"""What the public classes are built from. Of the package, it uses only the extension and the errors."""
