"""Running Python functions for the rows of `worker` channels.

A program that only sends tasks imports `app`, so that module and its imports load no driver and no Processor.
"""
