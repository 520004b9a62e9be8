"""Finds the models that jobs and requests name, with their files, their tasks and the data that they train on."""
