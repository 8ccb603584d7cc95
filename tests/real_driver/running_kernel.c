/* Preloaded into every program of the overlay, so that Debian's kernel seems to be the one that runs. */
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *name)
{
    int result = syscall(SYS_uname, name);
    if (result == 0)
        snprintf(name->release, sizeof name->release, "%s", KERNEL);
    return result;
}
