"""The training engine. It knows no HTTP and no database, and never prints or exits."""
