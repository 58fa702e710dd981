"""Adds one order and then many, and prints them as JSON."""

import json

from models import Order, engine
from sqlalchemy.orm import Session

orders = [Order(item=item) for item in range(1000)]
with Session(engine, expire_on_commit=False) as session:
    session.add(orders[0])
    session.commit()
    session.add_all(orders[1:])
    session.commit()
print(json.dumps([{"id": str(order.id), "item": order.item} for order in orders]))
