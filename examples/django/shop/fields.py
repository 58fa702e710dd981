from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.signals import pre_migrate
from django.dispatch import receiver


class SnowflakeField(models.BigAutoField):
    def db_type_suffix(self, connection: BaseDatabaseWrapper) -> str:
        return "DEFAULT snowflake_next()"


class Js53Field(models.BigAutoField):
    def db_type_suffix(self, connection: BaseDatabaseWrapper) -> str:
        return "DEFAULT snowflake_next('js53')"


@receiver(pre_migrate)
def create_extension(using: str, **_: object) -> None:
    with connections[using].cursor() as cursor:
        cursor.execute("CREATE EXTENSION IF NOT EXISTS pg_snowflake")
