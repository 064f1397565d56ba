//! Keeps what watching costs a process within `--budget`. Time earns credit, and windows spend it.

use gpuwhy_analysis::base::thresholds::watch::{ATTACHED_CALL_NS, ATTACHED_NODE_NS, HOOKED_CALL_NS};
use gpuwhy_capture::protocol::watch::State;

/// What a window is taken to cost until one has been measured.
const FIRST_WINDOW_NS: i64 = 50_000_000;
/// Costs are estimates, so only this share of what is left of the budget is spent.
const SPENT_SHARE: f64 = 0.5;
/// A long quiet time pays for no more windows than this in a row.
const MOST_SAVED_WINDOWS: i64 = 4;

#[derive(Clone, Copy)]
pub enum Occasion {
    Routine,
    /// It may run into debt, but not twice in a row.
    Trigger,
    /// The user has asked.
    Request,
}

/// Of our hooks, and of a CUPTI that had to stay.
pub struct StandingCost {
    pub hooks_ns: i64,
    pub cupti_ns: i64,
}

#[derive(Default)]
pub struct Budget {
    share: f64,
    credit_ns: i64,
    window_ns: Option<i64>,
    time_ns: Option<i64>,
    /// The largest share of the time that hooks and CUPTI together would have taken.
    peak_if_attached: f64,
}

impl Budget {
    pub fn advance(&mut self, before: &State, now: &State, share: f64, time_ns: i64) -> StandingCost {
        /// A process says its state at most this often, though two may arrive together.
        const SHORTEST_NS: i64 = 400_000_000;
        let (calls, graphs) =
            (now.calls.saturating_sub(before.calls), now.graph_launches.saturating_sub(before.graph_launches));
        let hooks_ns = (calls * HOOKED_CALL_NS) as i64;
        let attached_ns = (calls * ATTACHED_CALL_NS + graphs * now.graph_nodes.unwrap_or(0) * ATTACHED_NODE_NS) as i64;
        let cost = StandingCost { hooks_ns, cupti_ns: if before.is_cupti_attached { attached_ns } else { 0 } };
        let elapsed_ns = time_ns - self.time_ns.replace(time_ns).unwrap_or(time_ns);
        self.share = share;
        self.peak_if_attached =
            self.peak_if_attached.max((hooks_ns + attached_ns) as f64 / elapsed_ns.max(SHORTEST_NS) as f64);
        let earned_ns = ((elapsed_ns as f64 * share - (cost.hooks_ns + cost.cupti_ns) as f64) * SPENT_SHARE) as i64;
        let most_ns = MOST_SAVED_WINDOWS * self.next_window_ns();
        self.credit_ns = if earned_ns < 0 {
            (self.credit_ns + earned_ns).max(self.credit_ns.min(-most_ns))
        } else {
            (self.credit_ns + earned_ns).min(most_ns)
        };
        cost
    }

    fn next_window_ns(&self) -> i64 {
        self.window_ns.filter(|&cost_ns| cost_ns > 0).unwrap_or(FIRST_WINDOW_NS)
    }

    pub fn begin_window(&mut self) {
        self.window_ns = Some(0);
    }

    pub fn pay_for_window(&mut self, cost_ns: i64) {
        self.credit_ns -= cost_ns;
        self.window_ns = self.window_ns.map(|so_far_ns| so_far_ns + cost_ns);
    }

    pub fn may_stay(&self, state: &State) -> bool {
        state.is_cupti_attached || self.peak_if_attached < self.share
    }

    /// Why no window may be opened now.
    pub fn objection(&self, state: &State, occasion: Occasion) -> Option<String> {
        let least_ns = match occasion {
            Occasion::Routine => self.next_window_ns(),
            Occasion::Trigger => -self.next_window_ns() / 2,
            Occasion::Request => i64::MIN,
        };
        if self.share == 0.0 {
            Some("--budget is 0".to_owned())
        } else if state.graph_nodes.is_some() && !self.may_stay(state) {
            Some(format!(
                "CUPTI cannot leave a process once it has traced a CUDA graph, and would cost this one up to {:.1}% from \
                 then on. A --budget above that allows it",
                100.0 * self.peak_if_attached
            ))
        } else {
            (self.credit_ns < least_ns).then(|| "the budget was spent; a larger --budget allows more".to_owned())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A program of 30,000 calls a second, for an hour. Returns the share of that which we took, and the windows.
    fn spend(share: f64, graph_nodes: Option<u64>, occasion: Occasion) -> (f64, u32) {
        let (mut budget, mut state) = (Budget::default(), State { graph_nodes, ..State::default() });
        let (mut spent_ns, mut windows) = (0, 0);
        for second in 1..=3600 {
            let next = State { calls: state.calls + 30_000, ..state.clone() };
            let cost = budget.advance(&state, &next, share, second * 1_000_000_000);
            (state, spent_ns) = (next, spent_ns + cost.hooks_ns + cost.cupti_ns);
            if budget.objection(&state, occasion).is_none() {
                budget.begin_window();
                budget.pay_for_window(80_000_000);
                (state.is_cupti_attached, spent_ns, windows) =
                    (graph_nodes.is_some(), spent_ns + 80_000_000, windows + 1);
            }
        }
        (spent_ns as f64 / 3600e9, windows)
    }

    #[test]
    fn windows_stay_within_the_budget_however_often_they_are_wanted() {
        for (share, occasion) in [(0.01, Occasion::Routine), (0.01, Occasion::Trigger), (0.05, Occasion::Trigger)] {
            let (spent, windows) = spend(share, None, occasion);
            assert!(spent < share && windows > 100, "{spent} in {windows}");
        }
        assert_eq!(spend(0.0, None, Occasion::Request).1, 0);
    }

    #[test]
    fn graphs_are_traced_only_where_the_budget_pays_for_cupti_to_stay() {
        assert_eq!(spend(0.01, Some(100), Occasion::Request).1, 0);
        let (spent, windows) = spend(0.2, Some(100), Occasion::Routine);
        assert!(spent < 0.2 && windows > 100, "{spent} in {windows}");
    }
}
