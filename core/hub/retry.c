/* Waiting between tries: twice as long each time, or as long as the server asks. */
#include "core/hub/retry.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <time.h>

#define REFUSAL_LIMIT 3
#define LONGEST_PAUSE_TENTHS 50L
/* A hub that has not answered once is more likely out of reach than out for a moment. */
#define UNREACHED_PATIENCE_SECONDS 30L

static spk_status pause_for(const spk_repository *repository, const spk_http_request *request,
                            long tenths, spk_error *error) {
    for (; tenths > 0; tenths--) {
        /* Either gives the user a chance to cancel. */
        SPK_TRY(request->tick
                    ? request->tick(request->context, error)
                    : spk_report_progress(repository->reporter, request->subject, 0, 0, error));
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    }
    return SPK_OK;
}

spk_status spk_retry_wait(const spk_repository *repository, spk_retry *retry,
                          const spk_http_request *request, spk_error *error) {
    retry->refusals += request->outlook == SPK_HTTP_DOUBTFUL;
    if (request->outlook == SPK_HTTP_LASTING || retry->refusals == REFUSAL_LIMIT) {
        return error->status;
    }
    retry->start = retry->failures++ == 0 ? spk_clock() : retry->start;
    long patience = repository->reached
                        ? retry->patience_seconds
                        : SPK_MIN(retry->patience_seconds, UNREACHED_PATIENCE_SECONDS);
    long asked = request->retry_seconds;
    if (spk_seconds_since(retry->start) + (double)asked >= (double)patience) {
        if (asked > 0) {
            spk_error_append(error, " The server asks for a wait of %ld s.", asked);
        }
        return error->status;
    }
    long tenths = SPK_MIN(1L << SPK_MIN(retry->failures - 1, 8), LONGEST_PAUSE_TENTHS);
    if (asked > 0) {
        spk_report(repository->reporter, SPK_LOG_NOTICE,
                   "Waiting %ld s, as the server asks, to go on with %s.", asked, request->subject);
    } else if (!retry->told && spk_seconds_since(retry->start) + (double)tenths / 10 >= 1) {
        retry->told = true;
        spk_report(repository->reporter, SPK_LOG_NOTICE,
                   "Waiting, and trying again for up to %ld s: %s", patience, error->message);
    } else {
        spk_report(repository->reporter, SPK_LOG_DEBUG, "Retrying: %s", error->message);
    }
    return pause_for(repository, request, SPK_MAX(tenths, asked * 10), error);
}
