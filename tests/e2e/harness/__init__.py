"""Runs commands on a private Slurm cluster for the tests. See ../README.md."""

from .cluster import Cluster
from .command import Command, Line
from .stage import BUILD, ON_GPU, SOURCE
from .waiting import wait_until

__all__ = ["BUILD", "ON_GPU", "SOURCE", "Cluster", "Command", "Line", "wait_until"]
