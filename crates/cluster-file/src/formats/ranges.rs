//! Ranges of addresses.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use nodeyard_model::overlaps;
use nodeyard_model::spec::{LOCAL_PREFIX, NODE_POD_PREFIX};

use crate::problem::{Complaint, quote};

/// The controller manager cuts the pod range into at most 2^16 slices.
pub const POD_PREFIXES: RangeInclusive<u8> = NODE_POD_PREFIX - 16..=NODE_POD_PREFIX;
/// The API server takes no more than 2^20 addresses, and the cluster's DNS is at the tenth.
pub const SERVICE_PREFIXES: RangeInclusive<u8> = 12..=28;

const RESERVED: [(Ipv4Net, &str); 5] = [
    (Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 8), "unspecified"),
    (Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8), "loopback"),
    (Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16), "link-local"),
    (Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 4), "multicast"),
    (Ipv4Net::new_assert(Ipv4Addr::BROADCAST, 32), "broadcast"),
];

pub fn pods(text: &str) -> Result<String, Complaint> {
    range(text, "the pod range", POD_PREFIXES, "10.244.0.0/16")
}

pub fn services(text: &str) -> Result<String, Complaint> {
    range(text, "the Service range", SERVICE_PREFIXES, "10.96.0.0/12")
}

pub fn local(text: &str) -> Result<String, Complaint> {
    range(text, "the local network", LOCAL_PREFIX..=LOCAL_PREFIX, "172.30.5.0/24")
}

fn range(text: &str, what: &str, prefixes: RangeInclusive<u8>, example: &str) -> Result<String, Complaint> {
    let Ok(range) = text.parse::<Ipv4Net>() else {
        let fix = format!("Write one IPv4 address and a prefix length, such as `{example}`.");
        return Err(Complaint::new(not_ipv4(text, "range"), fix));
    };
    if !prefixes.contains(&range.prefix_len()) {
        let (widest, narrowest) = prefixes.into_inner();
        let size = if range.prefix_len() < widest { "large" } else { "small" };
        let allowed =
            if widest == narrowest { format!("/{widest}") } else { format!("/{widest} to /{narrowest}") };
        let cause = format!("{range} is too {size} for {what}");
        return Err(Complaint::new(cause, format!("Use a {allowed}, such as `{example}`.")));
    }
    if let Some(reserved) = reserved(range) {
        let fix = format!("Use a private range, such as `{example}`.");
        return Err(Complaint::new(format!("{range} overlaps {reserved}"), fix));
    }
    if range != range.trunc() {
        let cause = format!("{range} has host bits set, so it is not the start of a range");
        return Err(Complaint::new(cause, format!("Use `{}`.", range.trunc())));
    }
    Ok(range.to_string())
}

/// Names the special addresses that `range` touches.
pub fn reserved(range: Ipv4Net) -> Option<String> {
    let (reserved, kind) = RESERVED.iter().find(|(reserved, _)| overlaps(range, *reserved))?;
    Some(format!("the {kind} addresses ({reserved})"))
}

pub fn has_ipv6(text: &str) -> bool {
    text.split(['/', ',', ' ', '[', ']']).any(|part| part.parse::<Ipv6Addr>().is_ok())
}

/// Why `text` is no IPv4 address or range.
pub fn not_ipv4(text: &str, what: &str) -> String {
    if has_ipv6(text) {
        format!("{} uses IPv6, and nodeyard supports only IPv4", quote(text))
    } else {
        format!("{} is not an IPv4 {what}", quote(text))
    }
}
