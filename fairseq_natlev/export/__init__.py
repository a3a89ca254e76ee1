"""Making a model that can leave the lab: export, its tables, upgrading and tuning."""
