"""A one-file Django site: Anymail checks each Resend webhook, and a receiver stores it.

It does less than Counterfoil's ingest, which also publishes each event to Kafka.
"""

import os
from typing import Any
from urllib.parse import urlsplit

from anymail.signals import tracking
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.dispatch import receiver
from django.urls import include, path

_database = urlsplit(os.environ["DATABASE_URL"])
settings.configure(
    SECRET_KEY="unused",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["anymail"],
    MIDDLEWARE=[],
    ANYMAIL={"RESEND_SIGNING_SECRET": os.environ["SIGNING_SECRET"]},
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": _database.hostname,
            "PORT": _database.port,
            "USER": _database.username,
            "PASSWORD": _database.password,
            "NAME": _database.path.lstrip("/"),
            "CONN_MAX_AGE": None,
        }
    },
)
application = get_wsgi_application()
urlpatterns = [path("anymail/", include("anymail.urls"))]


class Event(models.Model):
    event_id = models.TextField(primary_key=True)
    kind = models.TextField()
    provider_message_id = models.TextField()
    raw = models.JSONField()

    class Meta:
        app_label = "site"
        db_table = "events"


@receiver(tracking)
def store(event: Any, **_: Any) -> None:
    """One statement: a repeat is ignored without first being looked for."""
    row = Event(event.event_id, event.esp_event["type"], event.message_id, event.esp_event)
    Event.objects.bulk_create([row], ignore_conflicts=True)


if __name__ == "__main__":
    with connection.schema_editor() as editor:
        editor.create_model(Event)
# In one write, so that two workers' lines cannot run together.
print("ready\n", end="", flush=True)
