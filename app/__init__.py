"""The service: REST routes, the job queue, the worker and the command line. It does no maths."""
