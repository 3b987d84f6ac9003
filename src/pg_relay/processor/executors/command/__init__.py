"""Action type `command`: a program that the Processor was started with, run without a shell."""
