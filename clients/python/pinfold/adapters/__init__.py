"""Pinfold behind the interfaces of agent frameworks. Each module needs its framework installed."""
