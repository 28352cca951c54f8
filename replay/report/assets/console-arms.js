// The arms of each split: their users' rate of response and revenue.

const finePercent = orDash((value) => `${(100 * value).toFixed(1)}%`);
const inPoints = withSign(orDash((value) => `${(100 * value).toFixed(1)}`));

function leadCell(lead, format) {
  if (!lead) return "";
  const cell = estimateCell(lead, format, excludesZero(lead));
  const verdict = excludesZero(lead) ? (lead.value > 0 ? "ahead" : "behind") : "unclear";
  cell.append(el("span.interval", verdict));
  return cell;
}

function splitCard([split, arms]) {
  const row = (arm) => [
    arm.name,
    whole(arm.users),
    estimateCell(arm.response_rate, finePercent),
    leadCell(arm.response_lead, inPoints),
    whole(arm.payers),
    estimateCell(arm.revenue_per_user, hundredths),
    leadCell(arm.revenue_lead, withSign(hundredths)),
  ];
  const over = `Lead over ${arms[0].name}`;
  const columns = ["Arm", "Users", "Responded", `${over}, in points`, "Paid", "Revenue per user", over];
  const isSilent = (key) => arms.some((arm) => arm.users) && !arms.some((arm) => arm[key]);
  const remarks = [
    isSilent("responders") && "No event has named one of these lists: send list_id with events.",
    isSilent("payers") && "No event has had a value.",
    arms.some((arm) => arm.payers && arm.revenue_per_user.ci95[0] == null) &&
      "Too few of an arm's users have paid to give its revenue an interval.",
  ];
  return keyed(split, card(split, remarks.filter(Boolean).join(" "), table(columns, arms.map(row))));
}

function armsSection(splits) {
  if (!splits) return null;
  const { unread_partitions: unread, partitions } = splits;
  const caption =
    "A user responds by an event that names one of their arm's lists. Revenue is all that they " +
    "spend after their first such list, less refunds. The intervals hold however often you look.";
  const faults = [
    unread && `${unread} of ${partitions} partitions did not answer, and their users are left out.`,
  ];
  return section(
    "Splits",
    heading("h2", "Splits", caption),
    notice("Incomplete", faults.filter(Boolean)),
    Object.entries(splits.arms).map(splitCard),
  );
}
