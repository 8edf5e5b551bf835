"""The sparse formats of one relation, converted when they are first needed."""
