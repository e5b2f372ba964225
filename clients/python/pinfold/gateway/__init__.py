"""Serves E2B's API from a Pinfold daemon or a pool: `python -m pinfold.gateway`. See docs/gateway.md.

Read _server.py first: it decides whose request it is, and for which sandbox.
"""
