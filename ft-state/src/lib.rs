//! Internal to `ulfm`: in-memory copies of state and the resilient loop.
