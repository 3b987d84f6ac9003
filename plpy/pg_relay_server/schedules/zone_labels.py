"""What people, Windows and Outlook call zones. It serves refusals and warnings, and never gives a zone."""

import re

# Each zone's abbreviations, its Windows name without "Standard Time", and how Outlook's label starts.
_ALSO_CALLED = {
    "UTC": "coordinateduniversal",
    "Pacific/Honolulu": "hawaiian hawaii",
    "America/Anchorage": "akst akdt alaskan alaska",
    "America/Los_Angeles": "pst pdt pt pacific",
    "America/Phoenix": "usmountain arizona",
    "America/Denver": "mst mdt mt mountain",
    "America/Chicago": "cst cdt ct central",
    "America/Guatemala": "centralamerica",
    "America/Mexico_City": "centralmexico guadalajara",
    "America/Regina": "canadacentral saskatchewan",
    "America/New_York": "est edt et eastern",
    "America/Bogota": "sapacific bogota",
    "America/Halifax": "adt atlantic",
    "America/Santiago": "pacificsa santiago",
    "America/St_Johns": "nst ndt newfoundland",
    "America/Sao_Paulo": "brt esouthamerica brasilia",
    "America/Argentina/Buenos_Aires": "argentina buenosaires cityofbuenosaires",
    "Europe/London": "bst gmtstandardtime dublin london greenwichmean",
    "Europe/Berlin": "cet cest mez mesz weurope amsterdam berlin",
    "Europe/Paris": "romance brussels paris",
    "Europe/Budapest": "centraleurope belgrade",
    "Europe/Warsaw": "centraleuropean sarajevo",
    "Africa/Lagos": "wcentralafrica westcentralafrica",
    "Europe/Athens": "eet eest gtb athens",
    "Europe/Helsinki": "fle helsinki",
    "Africa/Cairo": "cairo",
    "Africa/Johannesburg": "sast southafrica harare",
    "Europe/Istanbul": "istanbul",
    "Europe/Moscow": "msk russian moscow",
    "Africa/Nairobi": "eafrica nairobi",
    "Asia/Riyadh": "arab kuwait",
    "Asia/Tehran": "tehran",
    "Asia/Dubai": "arabian abudhabi",
    "Asia/Karachi": "pkt pakistan islamabad",
    "Asia/Kolkata": "ist india chennai",
    "Europe/Dublin": "ist",
    "Asia/Jerusalem": "ist israel jerusalem",
    "Asia/Kathmandu": "nepal kathmandu",
    "Asia/Dhaka": "bangladesh dhaka",
    "Asia/Bangkok": "ict seasia bangkok",
    "Asia/Shanghai": "cst china beijing",
    "Asia/Hong_Kong": "hkt",
    "Asia/Singapore": "sgt singapore kualalumpur",
    "Asia/Taipei": "taipei",
    "Australia/Perth": "awst waustralia perth",
    "Asia/Tokyo": "jst tokyo osaka",
    "Asia/Seoul": "kst korea seoul",
    "Australia/Adelaide": "acst acdt cenaustralia adelaide",
    "Australia/Darwin": "auscentral darwin",
    "Australia/Brisbane": "eaustralia brisbane",
    "Australia/Sydney": "aest aedt auseastern canberra",
    "Pacific/Auckland": "nzst nzdt newzealand auckland",
}
_PLACE = re.compile(
    r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific)(?:/[a-z_]+(?:-[a-z]+)*)+",
    re.I,
)
_OFFSET_FIRST = re.compile(r"\(?(?:utc|gmt)(?: ?[-+][\d:.]+\)?|\))")
_AFTER_LABEL = re.compile(r"(?:standard|daylight|summer)?time|\(us.*")


def zones_called(word: str) -> list[str]:
    """The zones that an abbreviation or a Windows name can stand for."""
    letters = "".join(filter(str.isalpha, word.lower()))
    names = {letters, "".join(filter(str.isalpha, _AFTER_LABEL.sub("", word.lower().replace(" ", ""))))}
    return [zone for zone, others in _ALSO_CALLED.items() if names.intersection(others.split())]


def zones_mentioned(text: str) -> list[str]:
    """The same for a longer text: "(UTC-05:00) Eastern Time", "CET+1" or "Europe/Berlin2"."""
    if (place := _PLACE.search(text)) and place[0] != text:
        return [place[0]]
    label = _OFFSET_FIRST.sub("", text.lower())
    for piece in (label, *re.split(r"[\d,:]+", label)):
        if zones := zones_called(piece):
            return zones
    return []
