"""Carries jobs to workers and replies back. Nothing in it outlives a restart, or needs to."""

from clipshift.service.broker.base import Broker, Delivery, Lane, Pool
from clipshift.service.broker.local import LocalBroker
from clipshift.service.broker.redis import RedisBroker

__all__ = ["Broker", "Delivery", "Lane", "LocalBroker", "Pool", "RedisBroker"]
