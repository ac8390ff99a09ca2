"""From the rule to the sinks: choosing them, queueing their points, and retrying."""
