//! A map that forgets what has not been used lately.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Holds about `capacity` in weight. When the newer half fills up, the older half is dropped.
pub struct Recent<K, V> {
    capacity: usize,
    halves: Mutex<Halves<K, V>>,
}

struct Halves<K, V> {
    newer: HashMap<K, (V, usize)>,
    older: HashMap<K, (V, usize)>,
    newer_weight: usize,
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    pub fn new(capacity: usize) -> Self {
        let halves = Halves { newer: HashMap::new(), older: HashMap::new(), newer_weight: 0 };
        Self { capacity, halves: Mutex::new(halves) }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let mut halves = self.lock();
        if let Some((value, _)) = halves.newer.get(key) {
            return Some(value.clone());
        }
        let (key, (value, weight)) = halves.older.remove_entry(key)?;
        self.add(&mut halves, key, value.clone(), weight);
        Some(value)
    }

    pub fn insert(&self, key: K, value: V, weight: usize) {
        self.add(&mut self.lock(), key, value, weight);
    }

    fn add(&self, halves: &mut Halves<K, V>, key: K, value: V, weight: usize) {
        if halves.newer_weight + weight > self.capacity / 2 {
            halves.older = std::mem::take(&mut halves.newer);
            halves.newer_weight = 0;
        }
        halves.newer_weight += weight;
        halves.newer.insert(key, (value, weight));
    }

    fn lock(&self) -> MutexGuard<'_, Halves<K, V>> {
        self.halves.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_is_used_and_stays_bounded() {
        let recent = Recent::new(10);
        for key in 0..100 {
            recent.insert(key, key, 1);
            assert_eq!(recent.get(&0), Some(0));
        }
        assert_eq!(recent.get(&99), Some(99));
        assert!((1..90).all(|key| recent.get(&key).is_none()));
    }
}
