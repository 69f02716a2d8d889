"""All that the daemon knows of HSDS: a frontend (sn) and a data node (dn) in each pod."""
