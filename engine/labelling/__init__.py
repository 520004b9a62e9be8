"""Gets from few labels, or wrong ones, to a good file. All of it works on a frozen encoder's vectors."""
