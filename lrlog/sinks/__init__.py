"""The base class of sinks, and the sinks that need no tracker."""
