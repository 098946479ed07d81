/* The table of formats, from RFC 3339, 5321, 1123, 4291, 3986, 6570, 6901 and 4122. */
#include "core/text/grammar/string_formats.h"

#include "loader/base/array.h"

#define YEAR "(\\d{3}[1-9]|\\d\\d[1-9]0|\\d[1-9]00|[1-9]000)"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define COUNT "\\d{1,9}"
#define HOURS "T(" COUNT "H(" COUNT "M(" COUNT "S)?)?|" COUNT "M(" COUNT "S)?|" COUNT "S)"
#define DAYS "(" COUNT "Y(" COUNT "M(" COUNT "D)?)?|" COUNT "M(" COUNT "D)?|" COUNT "D)"

#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
/* A label with "--" after two characters would have to be valid Punycode. */
#define HOSTNAME "(?=.{1,253}$)(?!(.*\\.)?[^.]{2}--)" LABEL "(\\." LABEL ")*"
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL ")+"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define HEX "[0-9A-Fa-f]"
#define GROUP HEX "{1,4}"
#define GROUPS(n) "(" GROUP ":){" #n "}"
#define UP_TO(n) "(" GROUP "(:" GROUP "){0," #n "})?::"
#define IPV6                                                                                       \
    "((" GROUPS(6) "|::" GROUPS(5) "|" UP_TO(0) GROUPS(4) "|" UP_TO(1) GROUPS(3) "|" UP_TO(2)      \
        GROUPS(2) "|" UP_TO(3) GROUPS(1) "|" UP_TO(4) ")(" GROUP ":" GROUP "|" IPV4 ")|" UP_TO(5)  \
            GROUP "|" UP_TO(6) ")"

#define URI_CHARACTER(more) "([A-Za-z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define HOST "(\\[" IPV6 "\\]|" URI_CHARACTER("") "*)"
#define AUTHORITY "//(" URI_CHARACTER(":") "*@)?" HOST "(:\\d*)?"
#define SEGMENTS "(/" URI_CHARACTER(":@/") "*)?"
#define ROOTLESS(first) "(" URI_CHARACTER(first) "+" SEGMENTS ")?"
#define ENDING "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define HIERARCHY "(" AUTHORITY SEGMENTS "|/?" ROOTLESS(":@") ")"
#define URI SCHEME HIERARCHY ENDING
#define REFERENCE "(" SCHEME HIERARCHY "|(?=/)" HIERARCHY "|" ROOTLESS("@") ")" ENDING
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,3}|\\*)?"
#define TEMPLATE                                                                                   \
    "([A-Za-z0-9._~!$&()*+,;=:@/?#-]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"
#define POINTER "(/([^/~]|~[01])*)*"

static const spk_string_format formats[] = {
    {"date", DATE, true},
    {"time", TIME, false},
    {"date-time", DATE "T" TIME, false},
    {"duration", "P(" DAYS "(" HOURS ")?|" HOURS "|" COUNT "W)", false},
    {"email", EMAIL, false},
    {"idn-email", EMAIL, false},
    {"hostname", HOSTNAME, false},
    {"idn-hostname", HOSTNAME, false},
    {"ipv4", IPV4, true},
    {"ipv6", IPV6, true},
    {"uri", URI, false},
    {"iri", URI, false},
    {"uri-reference", REFERENCE, false},
    {"iri-reference", REFERENCE, false},
    {"uri-template", TEMPLATE, false},
    {"json-pointer", POINTER, true},
    {"relative-json-pointer", "(0|[1-9]\\d*)(#|" POINTER ")", true},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}", true},
    {"regex", NULL, false},
    /* Pydantic writes this one, and holds a value to it. */
    {"uuid4", HEX "{8}-" HEX "{4}-4" HEX "{3}-[89ABab]" HEX "{3}-" HEX "{12}", true},
};

const spk_string_format *spk_string_format_find(spk_slice name) {
    for (size_t i = 0; i < SPK_COUNT(formats); i++) {
        if (spk_slice_is(name, formats[i].name)) {
            return &formats[i];
        }
    }
    return NULL;
}
