"""Runs commands on a private Slurm cluster for the tests. See ../README.md."""

from .cluster import Cluster
from .command import Command, Line
from .marks import slow
from .stage import BUILD, ON_GPU, SOURCE, mpi_environment
from .waiting import wait_until

__all__ = ["BUILD", "ON_GPU", "SOURCE", "Cluster", "Command", "Line", "mpi_environment", "slow", "wait_until"]
