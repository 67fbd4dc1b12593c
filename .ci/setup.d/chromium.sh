# A browser, for the tests of the report.
if ! command -v chromium >/dev/null; then
    apt_get install chromium
fi
