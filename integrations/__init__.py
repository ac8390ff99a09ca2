"""All that imports a framework or a tracker. Installed as `lrlog.integrations`."""
