use std::time::{Duration, Instant};

#[derive(Debug, PartialEq)]
pub enum Decision {
    Allow,
    Deny,
}

pub struct Gate {
    per_second: u32,
    window_start: Instant,
    used: u32,
}

impl Gate {
    pub fn new(per_second: u32, now: Instant) -> Self {
        Self {
            per_second,
            window_start: now,
            used: 0,
        }
    }

    pub fn check(&mut self, now: Instant) -> Decision {
        if now.duration_since(self.window_start) >= Duration::from_secs(1) {
            self.window_start = now;
            self.used = 0;
        }
        if self.used == self.per_second {
            return Decision::Deny;
        }
        self.used += 1;
        Decision::Allow
    }
}
