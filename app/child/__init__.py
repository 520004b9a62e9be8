"""The one way to run work in a child process, and the programs that the API runs so: previews, downloads and more."""
