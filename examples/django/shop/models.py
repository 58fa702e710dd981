from django.db import models

from .fields import Js53Field


class Order(models.Model):
    item: "models.IntegerField[int, int]" = models.IntegerField()


class Event(models.Model):
    """Its migration partitions the table."""

    id = Js53Field(primary_key=True)
    item: "models.IntegerField[int, int]" = models.IntegerField()


class Tag(models.Model):
    event: "models.ForeignKey[Event, Event]" = models.ForeignKey(Event, models.CASCADE)
