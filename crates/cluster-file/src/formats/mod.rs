//! The rules for single texts. A key picks one with the `format` in its schema.

mod addresses;
mod labels;
mod names;
mod ranges;
mod version;

pub use ranges::{POD_PREFIXES, SERVICE_PREFIXES};

use crate::problem::Complaint;

/// A kind of text.
pub struct Format {
    /// Its name in the schema.
    pub name: &'static str,
    /// Its name on the reference page.
    pub title: &'static str,
    pub example: &'static str,
    /// Returns the text in its normal form.
    pub check: fn(&str) -> Result<String, Complaint>,
}

/// The format of a text that names none.
pub static TEXT: Format =
    Format { name: "text", title: "text", example: "text", check: |text| Ok(text.into()) };

pub static ALL: &[Format] = &[
    Format { name: "name", title: "name", example: "demo", check: names::name },
    Format { name: "name-pattern", title: "name pattern", example: "\"{pool}-{nn}\"", check: names::pattern },
    Format { name: "dns-name", title: "DNS name", example: "cluster.local", check: names::dns_name },
    Format { name: "kubernetes-version", title: "version", example: "\"1.34\"", check: version::supported },
    Format { name: "ipv4", title: "IPv4 address", example: "192.168.1.50", check: addresses::address },
    Format {
        name: "host-port",
        title: "host and port",
        example: "api.example.com:6443",
        check: addresses::host_port,
    },
    Format {
        name: "certificate-name",
        title: "DNS name or IP address",
        example: "api.example.com",
        check: addresses::certificate_name,
    },
    Format {
        name: "base-url",
        title: "URL",
        example: "https://mirror.example.com/k8s",
        check: addresses::base_url,
    },
    Format { name: "pod-range", title: "pod range", example: "10.244.0.0/16", check: ranges::pods },
    Format {
        name: "service-range",
        title: "Service range",
        example: "10.96.0.0/12",
        check: ranges::services,
    },
    Format { name: "local-range", title: "local range", example: "172.30.5.0/24", check: ranges::local },
    Format { name: "label-key", title: "label key", example: "example.com/tier", check: labels::key },
    Format { name: "label-value", title: "label value", example: "gold", check: labels::value },
    Format { name: "taint", title: "taint", example: "dedicated=gpu:NoSchedule", check: labels::taint },
];

pub fn named(name: &str) -> Option<&'static Format> {
    ALL.iter().find(|format| format.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_in_its_normal_form() {
        for format in ALL {
            let example = format.example.trim_matches('"');
            assert_eq!((format.check)(example), Ok(example.into()));
        }
    }
}
