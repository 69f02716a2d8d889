"""Access to HSDS's storage with fencing: a write by a former owner is refused by storage itself."""
