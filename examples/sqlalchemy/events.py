"""Adds many events, and prints them as JSON. Their js53 IDs are exact as numbers."""

import json

from models import Event, engine
from sqlalchemy.orm import Session

events = [Event(item=item) for item in range(1000)]
with Session(engine, expire_on_commit=False) as session:
    session.add_all(events)
    session.commit()
print(json.dumps([{"id": event.id, "item": event.item} for event in events]))
