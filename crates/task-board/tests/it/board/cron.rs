use flowledger_task_board::{ScheduleError, Timetable};

use super::world::at;

/// Instants are UTC, and in 2027 unless they give a year.
#[track_caller]
fn check(cron: &str, zone: &str, after: &str, expected: &[&str]) {
    let instant =
        |text: &str| at(&format!("{}{text}:00Z", if text.len() == 11 { "2027-" } else { "" }));
    let timetable = Timetable::new(cron, zone).unwrap();
    let fires: Vec<_> =
        timetable.starting_at(instant(after)).skip(1).take(expected.len()).collect();
    assert_eq!(fires, expected.iter().map(|text| instant(text)).collect::<Vec<_>>());
}

#[test]
fn a_fixed_time_in_a_gap_fires_once_when_the_gap_ends() {
    check("15 2 * * *", "Europe/Berlin", "03-27 01:15", &["03-28 01:00", "03-29 00:15"]);
    check("20 2 * * *", "Europe/Madrid", "03-27 12:00", &["03-28 01:00", "03-29 00:20"]);
    check(
        "0,30 2,3 * * *",
        "Europe/Berlin",
        "03-27 12:00",
        &["03-28 01:00", "03-28 01:30", "03-29 00:00"],
    );
    check("0 0-23/2 * * *", "Europe/Berlin", "03-27 23:00", &["03-28 01:00", "03-28 02:00"]);
    check("10 2 * * *", "Australia/Lord_Howe", "10-02 00:00", &["10-02 15:30", "10-03 15:10"]);
    check("40 2 * * *", "Australia/Lord_Howe", "10-02 00:00", &["10-02 15:40"]);
    check("0 0 * * *", "America/Santiago", "09-04 12:00", &["09-05 04:00", "09-06 03:00"]);
    check("@daily", "America/Santiago", "09-04 12:00", &["09-05 04:00"]);
}

#[test]
fn a_fixed_time_that_comes_twice_fires_the_first_time() {
    check("15 2 * * *", "Europe/Berlin", "10-30 12:00", &["10-31 00:15", "11-01 01:15"]);
    check("15 2 * * *", "Europe/Berlin", "10-31 01:05", &["11-01 01:15"]);
    check("20 2 * * *", "Europe/Madrid", "10-30 12:00", &["10-31 00:20", "11-01 01:20"]);
    check("30 2,14 * * *", "Europe/Berlin", "10-30 23:00", &["10-31 00:30", "10-31 13:30"]);
    check(
        "10/25 2 * * *",
        "Europe/Berlin",
        "10-30 23:00",
        &["10-31 00:10", "10-31 00:35", "11-01 01:10"],
    );
}

#[test]
fn a_wildcard_in_minute_or_hour_follows_real_time() {
    check("*/20 * * * *", "Europe/Berlin", "10-31 00:40", &["10-31 01:00", "10-31 01:20"]);
    check("*/20 * * * *", "Europe/Berlin", "10-31 01:05", &["10-31 01:20"]);
    check("*/20 * * * *", "Europe/Berlin", "03-28 00:40", &["03-28 01:00"]);
    check("20 * * * *", "Europe/Madrid", "10-31 00:00", &["10-31 00:20", "10-31 01:20"]);
    check("*/30 2 * * *", "Europe/Berlin", "03-27 12:00", &["03-29 00:00"]);
    check("*/60 2 * * *", "Europe/Berlin", "10-30 12:00", &["10-31 00:00", "10-31 01:00"]);
    check("@hourly", "Europe/Berlin", "10-30 23:30", &["10-31 00:00", "10-31 01:00"]);
}

#[test]
fn sunday_is_0_or_7_and_names_work() {
    for cron in ["0 6 * * 7", "0 6 * * 0", "0 6 * jun sun"] {
        check(cron, "Asia/Kathmandu", "06-01 00:00", &["06-06 00:15"]);
    }
    for cron in ["0 7 * * 1-5", " 0  7 * * Mon-Fri "] {
        check(cron, "UTC", "06-04 08:00", &["06-07 07:00"]);
    }
    check("0 0 * * 5-7", "UTC", "06-04 08:00", &["06-05 00:00", "06-06 00:00", "06-11 00:00"]);
}

#[test]
fn day_and_weekday_combine_by_or_unless_one_starts_with_a_star() {
    check("0 12 1-31 * 3", "UTC", "06-03 12:00", &["06-04 12:00"]);
    check("0 12 15 * 3", "UTC", "06-10 00:00", &["06-15 12:00", "06-16 12:00"]);
    check("0 12 */2 * 3", "UTC", "06-01 00:00", &["06-09 12:00"]);
    check("0 12 1 * */7", "UTC", "06-01 00:00", &["08-01 12:00"]);
}

#[test]
fn a_step_from_a_number_runs_to_the_fields_end() {
    check("10/25 * * * *", "UTC", "06-01 09:10", &["06-01 09:35", "06-01 10:10"]);
    check("0 0 * * 5/2", "UTC", "06-01 00:00", &["06-04 00:00", "06-06 00:00"]);
    check("*/90 * * * *", "UTC", "06-01 09:10", &["06-01 10:00"]);
}

#[test]
fn a_leap_day_is_found_and_an_impossible_day_is_not() {
    check("0 0 29 2 *", "UTC", "2028-03-01 00:00", &["2032-02-29 00:00"]);
    assert_eq!(
        Timetable::new("0 0 31 4 *", "UTC").unwrap().next_after(at("2028-03-01T00:00Z")),
        None
    );
}

#[test]
fn anything_else_is_refused_by_name() {
    let crons = [
        "",
        "* * * *",
        "* * * * * *",
        "60 * * * *",
        "* 24 * * *",
        "* * 0 * *",
        "* * * 13 *",
        "* * * * 8",
        "5-1 * * * *",
        "*/0 * * * *",
        "/5 * * * *",
        "1,,2 * * * *",
        "* * L * *",
        "* * 1W * *",
        "* * ? * *",
        "* * * * 5#2",
        "* * * * +1",
        "* * * * 6-1",
        "mon * * * *",
        "@reboot",
        "*/+5 * * * *",
        "１ * * * *",
    ];
    for cron in crons {
        assert!(
            matches!(Timetable::new(cron, "UTC"), Err(ScheduleError::Expression { text, .. }) if text == cron),
            "{cron}"
        );
    }
    for zone in [
        "",
        "CET",
        "utc",
        " Europe/Berlin",
        "Mars/Olympus",
        "+02:00",
        "Etc/Unknown",
        "../zoneinfo/UTC",
    ] {
        assert_eq!(
            Timetable::new("* * * * *", zone).unwrap_err(),
            ScheduleError::Zone(zone.into())
        );
    }
}

#[test]
fn a_value_out_of_range_is_refused_with_its_field() {
    for (cron, field) in [("60 * * * *", "minute field `60`"), ("0 0 * * 5-1", "weekday field")] {
        let refusal = Timetable::new(cron, "UTC").unwrap_err().to_string();
        assert!(refusal.contains(field), "{refusal}");
    }
}
