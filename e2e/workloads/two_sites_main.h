// No sample falls in this file.
int main(int count, char **words) {
    const char *work = count > 1 ? words[1] : "";
    if (!strcmp(work, "allocate")) allocate();
    if (!strcmp(work, "read")) read_both(); // A call that is not sampled.
    if (!strcmp(work, "contend")) contend();
    if (!strcmp(work, "compute")) compute(); // The call with all the time.
    return 0;
}
