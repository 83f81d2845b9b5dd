//! Where the trunk's hidden rows wait for the MTP head, which pairs each with the next token.
//!
//! Every slot has a ring, so that a step never overwrites the row before its first, and a row for the
//! head's own output while it drafts. The rows inside a prefill chunk share a scratch area.

use inboard_backend::{MAX_SPANS, STEP_ROWS};

const RING: usize = STEP_ROWS + 1;
const SLOT_ROWS: usize = RING + 1;

pub fn rows(prefill_rows: usize) -> usize {
    MAX_SPANS * SLOT_ROWS + prefill_rows
}

pub fn ring(slot: u32, turn: usize) -> u32 {
    (slot as usize * SLOT_ROWS + turn % RING) as u32
}

pub fn draft(slot: u32) -> u32 {
    (slot as usize * SLOT_ROWS + RING) as u32
}

pub fn scratch(row: usize) -> u32 {
    (MAX_SPANS * SLOT_ROWS + row) as u32
}
