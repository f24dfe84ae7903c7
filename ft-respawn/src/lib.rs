//! Internal to `ulfm`: the respawn planner and the repair procedure.
