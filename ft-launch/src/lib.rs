//! Internal to `ulfm`: the launcher and the node daemon.
