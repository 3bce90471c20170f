"""Carries jobs to workers and replies back. Nothing in it outlives a restart, or needs to."""

from service.broker.base import Broker, Delivery, Lane
from service.broker.local import LocalBroker
from service.broker.redis import RedisBroker

__all__ = ["Broker", "Delivery", "Lane", "LocalBroker", "RedisBroker"]
