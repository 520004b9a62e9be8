"""Runs jobs and evaluations on a Ray cluster.

The worker is Ray's driver. It sends an order and its files to an actor, and then fetches the events and checkpoints.
A node only ever answers, so it can change nothing on this machine.
"""
