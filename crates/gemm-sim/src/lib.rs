//! Runs PTX text on the CPU, and reports races, stray accesses and deadlocks.
