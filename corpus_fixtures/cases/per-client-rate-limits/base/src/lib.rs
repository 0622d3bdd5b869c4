mod gate;

pub use gate::{Decision, Gate};
