"""The messages that make each camera appear in Home Assistant."""

import hashlib
import json
import re
from functools import lru_cache

from edgetailor.config import Mqtt


@lru_cache(maxsize=1024)
def discovery_messages(settings: Mqtt, camera: str, topic: str, availability: str) -> dict[str, str]:
    """By topic. An id may hold only letters, digits, dashes and underscores; the digest keeps like names apart."""
    node = f"edgetailor_{re.sub('[^a-zA-Z0-9]+', '_', camera)[:32]}_{hashlib.sha256(topic.encode()).hexdigest()[:8]}"
    entities = {
        ("sensor", "label"): {"state_topic": f"{topic}/label"},
        ("binary_sensor", "problem"): {
            "state_topic": f"{topic}/health",
            "value_template": "{{ 'ON' if value_json.trusted == false else 'OFF' }}",
            "json_attributes_topic": f"{topic}/health",
            "device_class": "problem",
            "entity_category": "diagnostic",
        },
    }
    if settings.snapshots:
        entities["image", "snapshot"] = {"image_topic": f"{topic}/snapshot", "content_type": "image/jpeg"}
    common = {
        "device": {"identifiers": [node], "name": camera, "manufacturer": "edgetailor"},
        "availability": [{"topic": availability}, {"topic": f"{topic}/availability"}],
        "availability_mode": "all",
    }
    return {
        f"{settings.discovery_prefix}/{component}/{node}/{name}/config": json.dumps(
            {"name": name.title(), "unique_id": f"{node}_{name}"} | own | common
        )
        for (component, name), own in entities.items()
    }
