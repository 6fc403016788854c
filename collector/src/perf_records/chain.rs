//! A sample's call chain: addresses, with markers between the kernel's part and the user's.

/// The values of `enum perf_callchain_context`.
const HYPERVISOR: u64 = -32i64 as u64;
const KERNEL: u64 = -128i64 as u64;
pub const USER: u64 = -512i64 as u64;
const USER_DEFERRED: u64 = -640i64 as u64;
const GUEST: u64 = -2048i64 as u64;
const GUEST_KERNEL: u64 = -2176i64 as u64;
const GUEST_USER: u64 = -2560i64 as u64;

/// Each part is innermost first: a program counter, then return addresses.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Chain {
    pub kernel: Vec<u64>,
    /// What following the frame pointer gave. Where code keeps other data in that register, this is other data.
    pub user: Vec<u64>,
    /// Names the later record that has the user's part.
    pub deferred_cookie: Option<u64>,
}

impl Chain {
    /// The user's part is always the last. It is the program's own memory, so nothing in it counts as a marker.
    pub fn of(words: &[u64], is_user_sample: bool) -> Chain {
        let mut chain = Chain::default();
        if is_user_sample && words.first().is_some_and(|&first| first < GUEST_USER) {
            chain.user = words.to_vec();
            return chain;
        }
        for (index, &word) in words.iter().enumerate() {
            match word {
                USER => chain.user = words[index + 1..].to_vec(),
                USER_DEFERRED => chain.deferred_cookie = words.get(index + 1).copied(),
                HYPERVISOR | KERNEL | GUEST | GUEST_KERNEL | GUEST_USER => continue,
                address => {
                    chain.kernel.push(address);
                    continue;
                }
            }
            break;
        }
        chain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_looks_like_a_marker_stays_in_the_users_part() {
        for data in [u64::MAX, KERNEL, USER, USER_DEFERRED] {
            let chain = Chain::of(&[KERNEL, 0xffff_8000, USER, 0x1000, data, 42], false);
            assert_eq!(chain, Chain { kernel: vec![0xffff_8000], user: vec![0x1000, data, 42], deferred_cookie: None });
        }
    }

    #[test]
    fn a_cookie_is_no_address() {
        let chain = Chain::of(&[KERNEL, 0xffff_8000, USER_DEFERRED, 7], false);
        assert_eq!(chain, Chain { kernel: vec![0xffff_8000], user: Vec::new(), deferred_cookie: Some(7) });
    }
}
